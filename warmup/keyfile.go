package warmup

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"

	"github.com/tiercache/tiercache/internal/keyfile"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/tiered"
)

// maxCountedBytes is the longest file whose keys are counted for [Progress.Total]. Loading waits for the count.
const maxCountedBytes = 8 << 20

// File streams a text file with one key a line, as [tiered.Cache.FormatKey]
// writes them. It is UTF-8, or UTF-16 with a byte order mark. Lines may end in
// any way; blank ones, and spaces around a key, are ignored. A line that is no
// key is listed in [Progress.Problems], and the run goes on.
//
// The file may also be redis-cli's listing of Redis keys. Those of this cache
// mean their keys, and the fleet's others are passed over.
//
// The run fails if it finds none of the keys on the first 1,000 lines that are not blank.
func File(path string) Source {
	return Source{kind: "file", lines: true, read: func(ctx context.Context, cache tiered.Handle, to sink) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		defer context.AfterFunc(ctx, func() { _ = file.Close() })()
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			to.total(countKeys(file, info.Size()))
		}
		return scanKeys(file, cache, to)
	}}.Named(filepath.Base(path))
}

// Text is [File] for text in memory, such as a request's body, which must not change afterwards.
func Text(text []byte) Source {
	return Source{kind: "text", lines: true, read: func(_ context.Context, cache tiered.Handle, to sink) error {
		to.total(countKeys(bytes.NewReader(text), int64(len(text))))
		return scanKeys(bytes.NewReader(text), cache, to)
	}}
}

// countKeys returns 0 if it cannot tell quickly, and leaves any error to the real reading.
func countKeys(r io.ReaderAt, size int64) (n int) {
	if size > maxCountedBytes || keyfile.Scan(io.NewSectionReader(r, 0, size), func(keyfile.Line) bool { n++; return true }) != nil {
		return 0
	}
	return n
}

func scanKeys(r io.Reader, cache tiered.Handle, to sink) error {
	inRedis := keyfile.Cache{Prefix: plumbing.GroupOf(cache.Group()).Redis.Prefix, Name: cache.Name()}
	return keyfile.Scan(r, func(line keyfile.Line) bool {
		line = inRedis.Resolve(line)
		return to.key(key{text: line.Text, line: line.Number, err: line.Err})
	})
}
