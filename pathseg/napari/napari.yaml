name: pathseg
display_name: pathseg
categories: ["Segmentation", "Annotation", "IO"]
contributions:
  commands:
    - id: pathseg.read
      title: Open a slide or a pathseg result
      python_name: pathseg.napari.reader:get_reader
    - id: pathseg.sample
      title: Open the segmented sample
      python_name: pathseg.napari.reader:create_sample_layers
    - id: pathseg.dock
      title: Segment, correct and teach
      python_name: pathseg.napari.dock:Dock
  readers:
    - command: pathseg.read
      accepts_directories: true
      filename_patterns:
        ["*.svs", "*.ndpi", "*.mrxs", "*.scn", "*.bif", "*.vms", "*.vmu", "*.svslide", "*.czi",
         "*.dcm", "*.qptiff", "*.tif", "*.tiff", "*.png", "*.jpg", "*.jpeg", "*.bmp"]
  sample_data:
    - command: pathseg.sample
      key: colon
      display_name: Colon section, segmented
  widgets:
    - command: pathseg.dock
      display_name: Segment, correct and teach
