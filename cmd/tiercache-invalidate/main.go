// Command tiercache-invalidate invalidates entries of a running fleet, for scripts and migrations.
// It exits with 0 only once Redis has confirmed them all, with 2 for a wrong use, and else with 1.
//
// main.go reads the flags, sender.go checks the keys or tags and sends them in batches, and tally.go reports the
// outcome.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/tiercache/tiercache/internal/keyfile"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const (
	urlVariable = "TIERCACHE_REDIS_URL"
	usage       = `Usage:
  tiercache-invalidate [flags] -prefix PREFIX -cache NAME KEY...
  tiercache-invalidate [flags] -prefix PREFIX -cache NAME -file PATH
  tiercache-invalidate [flags] -prefix PREFIX -cache NAME -clear
  tiercache-invalidate [flags] -prefix PREFIX -tags TAG...
  tiercache-invalidate [flags] -prefix PREFIX -tags -file PATH

Give keys in their normal spelling, as the cache's FormatKey writes them: this
command lacks the cache's Normalize. Another spelling is only repaired afterwards,
by the running instances. So exit status 0 does not cover it, and if no instance
is running its entry stays.

A Redis key, PREFIX:@NAME:KEY, means its KEY, so the output of
redis-cli --scan --pattern 'PREFIX:@NAME:*' will do. The fleet's other Redis keys
are passed over. Put -- before keys or tags that start with a hyphen.

The exit status is 0 once Redis has confirmed everything, even if none of the keys
was cached; the output says how many were. It is 2 for a wrong use, and else 1.
The command stops if none of the first 1000 lines is valid.

Flags:
`
)

func main() {
	slog.SetLogLoggerLevel(slog.LevelWarn)
	logging.Disable() // go-redis would log errors that the command reports itself
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

type options struct {
	redis       l2.Config
	cache, file string
	clear, tags bool
	words       []string // the keys or tags that are arguments
}

func (o *options) noun() string {
	if o.tags {
		return "tag"
	}
	return "key"
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) (exitCode int) {
	var o options
	flags := flag.NewFlagSet("tiercache-invalidate", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() { fmt.Fprint(stderr, usage); flags.PrintDefaults() }
	flags.StringVar(&o.redis.URL, "redis", "", "the fleet's Redis `URL`; the default is $"+urlVariable+", which keeps a password out of sight")
	flags.StringVar(&o.redis.Prefix, "prefix", "", "the fleet's `prefix`, as in its l2.Config; required")
	flags.DurationVar(&o.redis.Timeout, "timeout", time.Second, "how long Redis may be silent")
	flags.StringVar(&o.cache, "cache", "", "the cache's `name`")
	flags.StringVar(&o.file, "file", "", "read one key or tag a line from this `path`, or from standard input if it is -")
	flags.BoolVar(&o.clear, "clear", false, "invalidate the whole cache")
	flags.BoolVar(&o.tags, "tags", false, "invalidate tags, in all caches, in place of one cache's keys")
	if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
		return 0
	} else if err != nil {
		return 2
	}
	if o.words = flags.Args(); o.redis.URL == "" {
		o.redis.URL = os.Getenv(urlVariable)
	}
	if err := o.validate(slices.Contains(args[:len(args)-len(o.words)], "--")); err != nil {
		fmt.Fprintf(stderr, "tiercache-invalidate: %v; see -help\n", err)
		return 2
	}
	if err := o.invalidate(ctx, stdin, stdout, stderr); err != nil {
		fmt.Fprintln(stderr, "tiercache-invalidate:", err)
		return 1
	}
	return 0
}

// validate checks the combination of flags and arguments. literal says that the arguments followed "--", and so may be
// empty or start with a hyphen.
func (o *options) validate(literal bool) error {
	late := slices.IndexFunc(o.words, func(word string) bool { return strings.HasPrefix(word, "-") })
	switch {
	case late >= 0 && !literal:
		return fmt.Errorf("%.100q follows a %s: put flags first, or -- before the %[2]ss", o.words[late], o.noun())
	case o.redis.URL == "":
		return errors.New("give -redis, or set " + urlVariable)
	case o.redis.Prefix == "":
		return errors.New("give -prefix, the Prefix in the fleet's l2.Config")
	case o.tags && (o.cache != "" || o.clear):
		return errors.New("tags belong to no one cache, so -tags goes with neither -cache nor -clear")
	case o.tags && (len(o.words) > 0) == (o.file != ""):
		return errors.New("give one of tags and -file")
	case o.tags:
		return nil
	case o.cache == "":
		return errors.New("give -cache or -tags")
	case slices.Contains(o.words, "") && !literal:
		return errors.New("a key is empty, as an unset variable leaves it; put -- before the keys if that is meant")
	}
	ways := 0
	for _, given := range []bool{len(o.words) > 0, o.file != "", o.clear} {
		if given {
			ways++
		}
	}
	if ways != 1 {
		return errors.New("give one of keys, -file and -clear")
	}
	return nil
}

func (o *options) invalidate(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer) error {
	if o.file != "" && o.file != "-" {
		file, err := os.Open(o.file)
		if err != nil {
			return err
		}
		defer file.Close()
		stdin = file
	}
	inv, err := tiered.NewInvalidator(o.redis)
	if err != nil {
		return err
	}
	defer inv.Close() // any write that is still unconfirmed has already been reported as an error
	if o.clear {
		if err := untilConfirmed(ctx, func() error { return inv.Clear(ctx, o.cache) }); err != nil {
			return err
		}
		fmt.Fprintf(stdout, "Cleared %s.\n", o.cache)
		return nil
	}

	s := &sender{problems: stderr, tally: tally{noun: o.noun()}}
	if o.tags {
		s.check = func(tag string) error { _, err := tags.Hashes([]string{tag}); return err }
		s.send = func(batch []string) error { return inv.Invalidate(ctx, batch...) }
	} else {
		s.cache = keyfile.Cache{Prefix: o.redis.Prefix, Name: o.cache}
		s.check = func(key string) error { return inv.CheckKey(ctx, o.cache, key) }
		s.count = func(keys []string) (int, error) { return inv.Count(ctx, o.cache, keys...) }
		s.send = func(keys []string) error { return inv.Delete(ctx, o.cache, keys...) }
	}
	if o.file != "" {
		err = s.sendFile(ctx, o.file, stdin)
	} else {
		err = s.sendArguments(ctx, o.words)
	}
	if s.sent > 0 && o.tags {
		s.printTags(stdout)
	} else if s.sent > 0 {
		s.printKeys(stdout, o.cache)
	}
	if err != nil {
		return err
	}
	return s.failure()
}
