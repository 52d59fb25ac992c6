package runtime

import "sync"

// Listeners are the functions to call with the key of something that has changed. The zero value has none.
type Listeners[K comparable] struct {
	mu  sync.Mutex
	all []func(K)
}

// Add adds a function, which must not block.
func (l *Listeners[K]) Add(notify func(K)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, notify)
}

// Notify calls each of them.
func (l *Listeners[K]) Notify(key K) {
	l.mu.Lock()
	all := l.all
	l.mu.Unlock()
	for _, notify := range all {
		notify(key)
	}
}
