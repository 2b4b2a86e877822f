from treadle._demo.show import main

main()
