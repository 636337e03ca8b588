from mspy.cli import main

main()
