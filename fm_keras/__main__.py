from fm_keras.cli import main

main()
