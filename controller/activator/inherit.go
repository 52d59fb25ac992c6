package activator

import (
	"encoding/json"
	"time"

	"go.uber.org/zap"

	"lull.dev/lull/internal/porter"
)

// labelOf is what a later process needs to serve a port whose slice has gone meanwhile.
func labelOf(target Target) []byte {
	label, _ := json.Marshal(target) // plain data cannot fail
	return label
}

// inheritFrom takes over the ports of the process that ran in this pod before, and the connections that wait on
// them. Each counts as withdrawn until a slice publishes it. Nothing is accepted until informed is closed.
func (a *Activator) inheritFrom(porterAddress string, informed <-chan struct{}) {
	a.porter.Start(a.ctx, porterAddress, func(port porter.Port) {
		a.mu.Lock()
		defer a.mu.Unlock()
		var target Target
		if err := json.Unmarshal(port.Label, &target); err != nil {
			a.log.Warn("cannot tell what an inherited port is for", zap.Uint16("port", port.Number), zap.Error(err))
			a.porter.Close(port.Number, port.Listener)
			return
		}
		g := newGate(a, port.Listener, target)
		g.withdrawn.Store(time.Now().UnixNano())
		a.gates[port.Number] = g
		a.porter.Keep(port)
		go func() {
			select {
			case <-informed:
				g.accept()
			case <-a.ctx.Done():
			}
		}()
	})
}
