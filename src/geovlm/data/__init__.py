"""Files of questions: reading them, checking them and turning rows into frames and dialogues."""
