package runtime

import (
	"sync"

	"lull.dev/lull/api"
)

// Listeners are the functions to call when something about a workload changes. The zero value has none.
type Listeners struct {
	mu  sync.Mutex
	all []func(api.Ref)
}

// Add adds a function, which must not block.
func (l *Listeners) Add(notify func(api.Ref)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, notify)
}

// Notify calls each of them.
func (l *Listeners) Notify(ref api.Ref) {
	l.mu.Lock()
	all := l.all
	l.mu.Unlock()
	for _, notify := range all {
		notify(ref)
	}
}
