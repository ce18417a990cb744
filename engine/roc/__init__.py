"""ROC analysis. The last axis of an array is the cases; any axis before it is the arms."""
