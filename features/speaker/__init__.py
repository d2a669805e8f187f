"""Who is speaking, among the faces of a shot."""
