package harness

import (
	"bufio"
	"strings"
)

// StartUI runs `kubectl lull ui` until the test ends, and returns its link.
func (e *Env) StartUI(flags ...string) string {
	e.T.Helper()
	cmd := e.Command(Path("dist", "kubectl-lull"), append([]string{"ui", "--namespace", e.Namespace}, flags...)...)
	output, err := cmd.StdoutPipe()
	e.Must(err)
	e.Start(cmd)
	link, err := bufio.NewReader(output).ReadString('\n')
	e.Must(err)
	return strings.TrimSpace(link)
}
