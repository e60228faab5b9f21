// Package keyfile reads text with one key a line, which may be a listing of Redis keys.
package keyfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLineBytes is far above the longest key, so a file with a longer line is not a list of keys.
const maxLineBytes = 128 << 10

// TrialLines is how many lines that are not blank may go by without a key before the file counts as the wrong one.
const TrialLines = 1000

var errNotText = errors.New("the line is not UTF-8 text; save the file as UTF-8")

// Line is a line that is not blank, without the spaces around it.
type Line struct {
	Text   string
	Number int
	Err    error // why it is no key
}

// Scan passes on each line until yield returns false. The text is UTF-8, or UTF-16 with a
// byte order mark, and its lines may end in any way. It is an error if all are blank.
func Scan(r io.Reader, yield func(Line) bool) error {
	lines := bufio.NewScanner(transform.NewReader(r, xunicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLineBytes)
	lines.Split(splitLines)
	line, empty := 1, true
	for ; lines.Scan(); line++ {
		k := Line{Text: strings.TrimFunc(lines.Text(), isPadding), Number: line}
		if !utf8.ValidString(k.Text) || strings.ContainsRune(k.Text, 0) {
			k.Err = errNotText
		}
		if k.Text == "" {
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
