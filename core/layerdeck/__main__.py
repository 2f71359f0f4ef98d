from layerdeck.cli import main

main()
