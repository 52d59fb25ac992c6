//go:build e2e

package e2e

import (
	"bufio"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"time"

	"lull.dev/lull/test/harness"
)

// tab drives Chromium over its DevTools pipe: JSON messages that end in NUL, on descriptors 3 and 4.
type tab struct {
	commands, answers *os.File
	reader            *bufio.Reader
	session           string
	sent              int
}

type devToolsParams struct {
	URL        string `json:"url,omitempty"`
	TargetID   string `json:"targetId,omitempty"`
	Flatten    bool   `json:"flatten,omitempty"`
	Expression string `json:"expression,omitempty"`
}

type devToolsResult struct {
	TargetID  string `json:"targetId"`
	SessionID string `json:"sessionId"`
	Result    struct{ Value string }
}

// browserProfile is not a TempDir, whose removal fails the test if a helper process is still writing there.
func browserProfile(e *harness.Env) string {
	dir, err := os.MkdirTemp(os.Getenv("LAB_DIR"), "browser-")
	e.Must(err)
	return dir
}

func openTab(e *harness.Env, browser *exec.Cmd, url string) *tab {
	e.T.Helper()
	itsCommands, commands, err := os.Pipe()
	e.Must(err)
	answers, itsAnswers, err := os.Pipe()
	e.Must(err)
	browser.ExtraFiles, browser.WaitDelay = []*os.File{itsCommands, itsAnswers}, time.Second
	e.Start(browser)
	e.Must(errors.Join(itsCommands.Close(), itsAnswers.Close()))
	e.T.Cleanup(func() { e.Must(errors.Join(commands.Close(), answers.Close())) })

	t := &tab{commands: commands, answers: answers, reader: bufio.NewReader(answers)}
	target, err := t.call("Target.createTarget", devToolsParams{URL: "about:blank"})
	e.Must(err)
	attached, err := t.call("Target.attachToTarget", devToolsParams{TargetID: target.TargetID, Flatten: true})
	e.Must(err)
	t.session = attached.SessionID
	_, err = t.call("Page.navigate", devToolsParams{URL: url})
	e.Must(err)
	return t
}

// evaluate runs an expression whose value is a string. It fails while the page reloads.
func (t *tab) evaluate(expression string) (string, error) {
	answer, err := t.call("Runtime.evaluate", devToolsParams{Expression: expression})
	return answer.Result.Value, err
}

func (t *tab) call(method string, params devToolsParams) (devToolsResult, error) {
	t.sent++
	command, err := json.Marshal(struct {
		ID      int            `json:"id"`
		Session string         `json:"sessionId,omitempty"`
		Method  string         `json:"method"`
		Params  devToolsParams `json:"params"`
	}{t.sent, t.session, method, params})
	if err == nil {
		_, err = t.commands.Write(append(command, 0))
	}
	err = errors.Join(err, t.answers.SetReadDeadline(time.Now().Add(harness.Patience)))
	for err == nil {
		var message []byte
		if message, err = t.reader.ReadBytes(0); err != nil {
			break
		}
		var answer struct {
			ID     int
			Result devToolsResult
			Error  *struct{ Message string }
		}
		if err = json.Unmarshal(message[:len(message)-1], &answer); answer.ID != t.sent {
			continue // an event
		}
		if answer.Error != nil {
			err = errors.New(answer.Error.Message)
		}
		return answer.Result, err
	}
	return devToolsResult{}, err
}
