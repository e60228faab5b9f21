package warmup

import (
	"bytes"
	"context"
	"io"
	"os"

	"github.com/tiercache/tiercache/internal/keyfile"
	"github.com/tiercache/tiercache/tiered"
)

// File streams a text file with one key a line, as [tiered.Cache.FormatKey]
// writes them. It is UTF-8, or UTF-16 with a byte order mark. Lines may end in
// any way; blank ones, and spaces around a key, are ignored. A line that is no
// key is listed in [Progress.Problems], and the run goes on. A file with no valid key fails it.
func File(path string) Source {
	return Source{kind: "file", read: func(ctx context.Context, _ tiered.Handle, to sink) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		defer context.AfterFunc(ctx, func() { _ = file.Close() })()
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			to.total(countKeys(io.NewSectionReader(file, 0, info.Size())))
		}
		return scanKeys(file, to.key)
	}}
}

// Text is [File] for text in memory, such as a request's body, which must not change afterwards.
func Text(text []byte) Source {
	return Source{kind: "text", read: func(_ context.Context, _ tiered.Handle, to sink) error {
		to.total(countKeys(bytes.NewReader(text)))
		return scanKeys(bytes.NewReader(text), to.key)
	}}
}

// countKeys returns 0 if it cannot tell, and leaves the error to the real reading.
func countKeys(r io.Reader) (n int) {
	if scanKeys(r, func(key) bool { n++; return true }) != nil {
		return 0
	}
	return n
}

func scanKeys(r io.Reader, yield func(key) bool) error {
	return keyfile.Scan(r, func(line keyfile.Line) bool { return yield(key{text: line.Text, line: line.Number, err: line.Err}) })
}
