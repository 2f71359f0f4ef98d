from layerdeck_gui.app import main

main()
