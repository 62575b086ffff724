name: napari-oriencode
display_name: ORIENCODE
visibility: public
categories: ["Image Processing", "Measurement", "Visualization"]
contributions:
  commands:
    - id: napari-oriencode.dock
      python_name: napari_oriencode.gui.dock:Dock
      title: Localize single molecules in 3D
    - id: napari-oriencode.sample
      python_name: napari_oriencode.gui.movie_layer:sample_layers
      title: Open the demo's beads and movie
    - id: napari-oriencode.read
      python_name: napari_oriencode.gui.points_layer:table_reader
      title: Open a table of localizations
    - id: napari-oriencode.write
      python_name: napari_oriencode.gui.points_layer:write_layer
      title: Save a table of localizations
  readers:
    - command: napari-oriencode.read
      filename_patterns: ["*.csv", "*.hdf5", "*.h5"]
  writers:
    - command: napari-oriencode.write
      display_name: Localizations for ThunderSTORM or Picasso
      layer_types: ["points"]
      filename_extensions: [".csv", ".hdf5"]
  widgets:
    - command: napari-oriencode.dock
      display_name: 3D localization
  sample_data:
    - command: napari-oriencode.sample
      key: demo
      display_name: Beads and blinking filaments
