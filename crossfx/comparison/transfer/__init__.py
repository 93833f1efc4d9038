"""Works out one model's weights from the other's, and says which went where."""
