# Kernels are of no use unoptimised, or with their arithmetic rearranged. In a host's tree, these
# settings reach only Treadle's own directories.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  if(PROJECT_IS_TOP_LEVEL)
    set_property(CACHE CMAKE_BUILD_TYPE PROPERTY VALUE Release)
  else()
    string(APPEND CMAKE_CXX_FLAGS " ${CMAKE_CXX_FLAGS_RELEASE}")
  endif()
endif()

string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
get_directory_property(host_options COMPILE_OPTIONS)
if("${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}} ${host_options}" MATCHES "-Ofast|-math")
  add_compile_options(-fno-fast-math)
endif()
