package tiered

import (
	"errors"
	"strings"

	"github.com/tiercache/tiercache/internal/entry"
)

// warnOfSettings warns of what validate accepts, but is unlikely to be meant.
func warnOfSettings[K comparable, V any](cfg *Config[K, V], values *entry.Values[V], w *warnings) {
	var dropped []string
	if values.JSON {
		dropped = values.Type.DroppedFields()
	} else if codec, ok := entry.Innermost(cfg.Codec).(interface{ DroppedFields() []string }); ok {
		dropped = codec.DroppedFields()
	}
	if len(dropped) > 0 && values.Encoded() {
		w.add(warnDroppedFields, "", errors.New(strings.Join(dropped, ", ")))
	}
}
