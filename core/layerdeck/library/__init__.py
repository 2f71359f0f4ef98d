"""Where models and plans come from: folders, samples and the Hugging Face hub."""
