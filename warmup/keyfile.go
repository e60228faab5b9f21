package warmup

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tiercache/tiercache/tiered"
)

// maxLineBytes is far above the longest key: what exceeds it is no key file.
const maxLineBytes = 128 << 10

var errNotText = errors.New("the line is not UTF-8 text; save the file as UTF-8")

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
	lines := bufio.NewScanner(transform.NewReader(r, xunicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLineBytes)
	lines.Split(splitLines)
	line, empty := 1, true
	for ; lines.Scan(); line++ {
		k := key{text: strings.TrimFunc(lines.Text(), isPadding), line: line}
		if !utf8.ValidString(k.text) || strings.ContainsRune(k.text, 0) {
			k.err = errNotText
		}
		if k.text == "" {
			continue
		}
		if empty = false; !yield(k) {
			return nil
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than 128 KiB; put one key on each line", line)
	}
	if empty && lines.Err() == nil {
		return errors.New("there are none: every line is blank") // as a failed export leaves it
	}
	return lines.Err()
}

// isPadding includes the byte order mark, which joining two files leaves inside.
func isPadding(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' }

// splitLines is [bufio.ScanLines], but a CR alone also ends a line.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if end := bytes.IndexAny(data, "\r\n"); end >= 0 && end+1 < len(data) && data[end] == '\r' && data[end+1] != '\n' {
		return end + 1, data[:end], nil
	}
	return bufio.ScanLines(data, atEOF)
}
