from pathlib import Path

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"
