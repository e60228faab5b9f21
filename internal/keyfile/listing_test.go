package keyfile_test

import (
	"errors"
	"testing"

	"github.com/tiercache/tiercache/internal/keyfile"
)

var users = keyfile.Cache{Prefix: "shop", Name: "users"}

func TestRedisKeyOfTheCacheMeansItsKey(t *testing.T) {
	for text, want := range map[string]string{
		`shop:@users:42`:                         "42",
		`shop:@users:`:                           "",
		`shop:@users:a\n"b"`:                     `a\n"b"`, // into a pipe, redis-cli escapes nothing
		`shop:@users:shop:@orders:1`:             "shop:@orders:1",
		`"shop:@users:42"`:                       "42",
		`10) "shop:@users: 42 "`:                 " 42 ",
		`2)  1) "shop:@users:42"`:                "42",
		`1) "shop:@users:caf\xc3\xa9\xff\x00"`:   "café\xff\x00",
		`1) "shop:@users:\"a\"\\\n\r\t\a\b\\x0"`: "\"a\"\\\n\r\t\a\b\\x0",
	} {
		if got := users.Resolve(keyfile.Line{Text: text, Number: 7}); got != (keyfile.Line{Text: want, Number: 7}) {
			t.Errorf("%s gives %+v, want %q", text, got, want)
		}
	}
}

func TestOtherRedisKeysAreUnrelated(t *testing.T) {
	for _, text := range []string{
		`shop:@users2:42`, `"shop:@orders:42"`, `shop:#{shop}:log`, `shop:#checkpoint1{a}`, `shop:#lock:users:42`,
		`shop:#hot:users`, `shop:#feed1:slot`, `shop:#queue:{users:0}:log`, `3) "session:9"`,
		`1) "0"`, // SCAN's cursor
	} {
		if got := users.Resolve(keyfile.Line{Text: text}); !errors.Is(got.Err, keyfile.ErrUnrelated) {
			t.Errorf("%s gives %+v", text, got)
		}
	}
}

func TestKeyThatOnlyResemblesARedisKeyIsLeftAlone(t *testing.T) {
	for _, text := range []string{`42`, `"42"`, `"`, `1) tea`, `shop:42`, `shop:#42`, `shop:#sale`, `shop:@ada`, `@users:42`, `myshop:@users:42`} {
		if got := users.Resolve(keyfile.Line{Text: text}); got != (keyfile.Line{Text: text}) {
			t.Errorf("%s gives %+v", text, got)
		}
	}
}
