from gaborpls.cli import main

main()
