"""Running an agency: the scheduler, what a task does, and the gate that every call goes through."""
