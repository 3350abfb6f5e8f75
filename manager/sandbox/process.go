package sandbox

// StopSeconds is how long a node has to end before it is killed.
const StopSeconds = 3

// Capabilities are all that a sandbox has, and what installing packages takes: owning
// files for other users, becoming the _apt user, and ending its helpers.
var Capabilities = []string{"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "SETGID", "SETUID", "KILL"}
