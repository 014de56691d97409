from labwarden.cli import main

main()
