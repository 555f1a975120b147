"""The recognition pipeline that the commands and `Recognizer` both call. It never imports scikit-learn."""
