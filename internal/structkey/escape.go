package structkey

import (
	"encoding/hex"
	"errors"
	"strings"
)

// escape is followed by two hexadecimal digits that stand for a byte. It is not a percent sign, because keys appear in
// URLs, where that would be decoded on the way.
const escape = '~'

func appendEscaped(text []byte, s string) []byte {
	const digits = "0123456789ABCDEF"
	for _, b := range []byte(s) {
		switch {
		case 'a' <= b && b <= 'z', 'A' <= b && b <= 'Z', '0' <= b && b <= '9', strings.IndexByte("-_.:@", b) >= 0:
			text = append(text, b)
		default:
			text = append(text, escape, digits[b>>4], digits[b&15])
		}
	}
	return text
}

func unescape(s string) (string, error) {
	text := make([]byte, 0, len(s))
	for {
		plain, rest, found := strings.Cut(s, string(escape))
		text = append(text, plain...)
		if !found {
			return string(text), nil
		}
		b, err := hex.DecodeString(rest[:min(2, len(rest))])
		if err != nil || len(b) != 1 {
			return "", errors.New("~ must be followed by two hexadecimal digits; write ~7E for itself")
		}
		text, s = append(text, b[0]), rest[2:]
	}
}
