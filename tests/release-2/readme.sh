lastgood show runs/first
lastgood export runs/first model.safetensors --key model
lastgood ui runs              # every run under the folder, live, in a browser
