<?xml version="1.0" encoding="UTF-8"?>
<component type="desktop-application">
  <id>local.layerdeck.Layerdeck</id>
  <name>Layerdeck</name>
  <summary>Place the layers of a GGUF model on CPU, GPUs and NPUs</summary>
  <metadata_license>MIT</metadata_license>
  <project_license>MIT</project_license>
  <description>
    <p>
      Layerdeck is for running Mixture-of-Experts models that are too big for your GPU. Drag layers
      between devices, see every buffer before you load, run the model, and take the llama.cpp
      command with you.
    </p>
  </description>
  <launchable type="desktop-id">layerdeck.desktop</launchable>
  <provides>
    <binary>layerdeck</binary>
    <binary>layerdeck-gui</binary>
  </provides>
  <content_rating type="oars-1.1"/>
</component>
