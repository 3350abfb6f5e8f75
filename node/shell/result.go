package shell

import (
	"strings"

	"github.com/toolserver/toolserver/node/tool"
)

const (
	statusRunning = "shell still running, no return code"
	statusEnded   = "shell has ended"
	statusKilled  = "shell has been killed"

	shellNotFound = "Shell not found or has been closed."
)

// result is what shell_command_executor gives, as its value or as its error.
type result struct {
	Error      string `json:"Error,omitempty"`
	ShellID    *int   `json:"shell_id,omitempty"`
	ReturnCode *int   `json:"ReturnCode,omitempty"`
	Display    string `json:"display"`
	Status     string `json:"status,omitempty"`
	// CommandExitCode tells an async caller that its command has ended, though
	// the shell has not.
	CommandExitCode *int   `json:"command_exit_code,omitempty"`
	Warning         string `json:"warning,omitempty"`
}

// reply adds the limits that the sandbox has reached, if any, and picks the status.
func (r result) reply(cause string) (any, error) {
	if r.Error == "" && (r.ReturnCode == nil || *r.ReturnCode == 0) {
		r.Warning = strings.TrimSpace(r.Warning + " " + cause)
		return r, nil
	}
	r.Error = strings.TrimSpace(r.Error + " " + cause)
	return nil, &tool.Failure{Detail: r}
}

// refusal is an error with no command behind it.
func refusal(message string) error {
	return &tool.Failure{Detail: map[string]string{"Error": message}}
}
