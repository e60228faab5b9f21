package l2

import (
	"sync"

	"github.com/tiercache/tiercache/internal/wire"
)

// respeller repeats the writes whose key this instance spells another way, since its entry is under that other text.
type respeller struct {
	listener wire.Listener
	warnings *throttledLog
	caches   sync.Map // of speller, by name; only those in which a key can have several texts
}

type speller struct {
	space     *Space
	canonical func(text string) (string, error)
}

func (r *respeller) add(sp *Space, canonical func(text string) (string, error)) {
	if canonical != nil {
		r.caches.Store(sp.Name, speller{sp, canonical})
	}
}

// respell acts on the key text of another instance's write.
func (r *respeller) respell(cache, text string) {
	stored, _ := r.caches.Load(cache)
	keys, ok := stored.(speller)
	if !ok {
		return
	}
	switch canonical, err := keys.canonical(text); {
	case err != nil:
		r.warnings.warn("A writer sent a text that is no key here, and so invalidated nothing", cache, "error", err)
	case canonical != text:
		keys.space.postponeAs(unsentKey{respelt: true}, canonical)
		r.listener.Invalidated(cache, canonical)
		r.warnings.warn("A writer spells keys another way, so each instance repeats its writes; spell them as FormatKey does",
			cache, "sent", text[:min(len(text), 100)], "key", canonical[:min(len(canonical), 100)])
	}
}
