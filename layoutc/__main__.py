from layoutc.cli import main

main()
