# The library, its headers, a CMake package and a pkg-config file. None names the prefix, so the
# installed tree can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# What a program adds to the static library. These are flags rather than targets, since a project
# that has not enabled C++ cannot look for C++'s runtimes.
set(thread_flags -pthread)
if(TREADLE_OPENMP)
  list(APPEND thread_flags ${OpenMP_CXX_FLAGS})
endif()
set(cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER cxx_runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
list(TRANSFORM cxx_runtime PREPEND -l)

target_link_libraries(treadle PRIVATE "$<INSTALL_INTERFACE:${thread_flags}>")
foreach(library IN LISTS cxx_runtime)
  target_link_libraries(treadle PRIVATE $<INSTALL_INTERFACE:$<$<LINK_LANGUAGE:C>:${library}>>)
endforeach()

install(TARGETS treadle EXPORT treadle INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/treadle TYPE INCLUDE)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/treadle)
install(EXPORT treadle NAMESPACE treadle:: FILE treadleConfig.cmake DESTINATION ${package})
write_basic_package_version_file(treadleConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/treadleConfigVersion.cmake DESTINATION ${package})

file(RELATIVE_PATH includes_from_pkgconfig
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
string(JOIN " " private_libraries ${thread_flags} ${cxx_runtime})
configure_file(${CMAKE_CURRENT_LIST_DIR}/treadle.pc.in treadle.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/treadle.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
