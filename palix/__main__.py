from palix.cli import main

main()
