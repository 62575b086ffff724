name: napari-oriencode
display_name: ORIENCODE
categories: ["Image Processing", "Measurement", "Visualization"]
contributions:
  commands:
    - id: napari-oriencode.dock
      python_name: napari_oriencode.gui.dock:Dock
      title: Localize single molecules in 3D
    - id: napari-oriencode.sample
      python_name: napari_oriencode.gui.layers:sample_layers
      title: Open the demo's beads and movie
  widgets:
    - command: napari-oriencode.dock
      display_name: 3D localization
  sample_data:
    - command: napari-oriencode.sample
      key: demo
      display_name: Beads and blinking filaments
