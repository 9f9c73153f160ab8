"""The Hugging Face Hub: deploying a Space, its tokens and its errors."""
