// What the workers of one process share. A message that may be what kills the process runs beside no other.

package walroute

import "sync"

var process = sharedProcess{holding: map[*worker]bool{}}

type sharedProcess struct {
	sync.Mutex
	holding map[*worker]bool // for each worker, whether it has leases or is asking for one
	owner   *worker          // has such a message. Until that has ended, no worker takes any.
}

// mayTake is asked just before a call that takes messages.
func (p *sharedProcess) mayTake(w *worker) bool {
	p.Lock()
	defer p.Unlock()
	p.holding[w] = p.holding[w] || p.owner == nil
	return p.owner == nil
}

// claim returns false if another worker was first.
func (p *sharedProcess) claim(w *worker) bool {
	p.Lock()
	defer p.Unlock()
	if p.owner == nil {
		p.setOwner(w)
	}
	return p.owner == w
}

// state says whether any worker has claimed the process, and whether that is w and must still wait for others.
func (p *sharedProcess) state(w *worker) (claimed, mustWait bool) {
	p.Lock()
	defer p.Unlock()
	if p.owner == w {
		for other, holding := range p.holding {
			mustWait = mustWait || holding && other != w
		}
	}
	return p.owner != nil, mustWait
}

// update follows each of a worker's steps.
func (p *sharedProcess) update(w *worker) {
	p.Lock()
	defer p.Unlock()
	p.holding[w] = len(w.leases) > 0
	if p.owner == w && !w.leases[w.alone] {
		p.setOwner(nil)
	} else if p.owner != nil && !p.holding[w] {
		p.owner.wake()
	}
}

func (p *sharedProcess) leave(w *worker) {
	clear(w.leases)
	p.update(w)
	p.Lock()
	defer p.Unlock()
	delete(p.holding, w)
}

func (p *sharedProcess) setOwner(owner *worker) {
	p.owner = owner
	for w := range p.holding {
		w.wake()
	}
}
