from napari_oriencode.cli import main

main()
