package drill

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9/logging"
)

// The exit statuses.
const (
	passed = iota
	broken
	couldNotRun
)

// Main is a command that drills the contenders as its flags say, and exits.
func Main(contenders ...Contender) {
	logging.Disable() // go-redis would report each failed dial
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := execute(ctx, os.Args[1:], contenders, os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

type command struct {
	Settings
	scenarios  []scenario
	contenders []Contender
	chartDir   string
	strict     bool
}

func execute(ctx context.Context, args []string, contenders []Contender, out, progress io.Writer) (status int) {
	c, err := parse(args, contenders, progress)
	if errors.Is(err, flag.ErrHelp) {
		return passed
	}
	var results []result
	if err == nil {
		results, err = c.run(ctx, progress)
	}
	if len(results) > 0 {
		fmt.Fprintln(out)
		printTable(out, results)
		fmt.Fprintln(out)
		printFindings(out, results)
		fmt.Fprintf(out, "\nCharts are in %s\n", c.chartDir)
	}
	switch {
	case err != nil:
		fmt.Fprintln(progress, "drill:", err)
		return couldNotRun
	case slices.ContainsFunc(results, func(r result) bool { return !r.passes(c.strict) }):
		return broken
	}
	return passed
}

func parse(args []string, contenders []Contender, usage io.Writer) (*command, error) {
	scenarioName, contenderName := func(s scenario) string { return s.name }, func(c Contender) string { return c.Name }
	c, flags := new(command), flag.NewFlagSet("drill", flag.ContinueOnError)
	flags.SetOutput(usage)
	c.bind(flags)
	flags.StringVar(&c.chartDir, "out", "", "the directory for the charts (default: a new temporary one)")
	flags.BoolVar(&c.strict, "strict", false, "fail on a missed target too")
	scenarioList := flags.String("scenario", "", "some of "+names(scenarios, scenarioName)+" (default: all but brownout-postgres and soak)")
	var contenderList string
	if len(contenders) > 1 {
		flags.StringVar(&contenderList, "cache", "", "some of "+names(contenders, contenderName)+" (default: all)")
	}
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q; choose scenarios with -scenario", flags.Arg(0))
	}
	c.given = map[string]bool{}
	flags.Visit(func(f *flag.Flag) { c.given[f.Name] = true })
	var errScenario, errContender error
	c.scenarios, errScenario = choose("scenario", *scenarioList, scenarios, scenarioName)
	c.contenders, errContender = choose("cache", contenderList, contenders, contenderName)
	if *scenarioList == "" {
		c.scenarios = slices.DeleteFunc(c.scenarios, func(s scenario) bool { return s.onRequest })
	}
	return c, errors.Join(errScenario, errContender, c.validate())
}

// choose returns the items that a list with commas names, or all for an empty list.
func choose[T any](flagName, list string, all []T, nameOf func(T) string) (chosen []T, err error) {
	if list == "" {
		return slices.Clone(all), nil
	}
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(all, func(item T) bool { return nameOf(item) == name })
		if i < 0 {
			return nil, fmt.Errorf("flag -%s has %q; want some of %s", flagName, name, names(all, nameOf))
		}
		chosen = append(chosen, all[i])
	}
	return chosen, nil
}

func names[T any](items []T, nameOf func(T) string) string {
	list := make([]string, len(items))
	for i, item := range items {
		list[i] = nameOf(item)
	}
	return strings.Join(list, ",")
}

// run returns the results so far, even with an error.
func (c *command) run(ctx context.Context, progress io.Writer) (results []result, err error) {
	if c.chartDir == "" {
		c.chartDir, err = os.MkdirTemp("", "tiercache-drill-")
	} else {
		err = os.MkdirAll(c.chartDir, 0o755)
	}
	if err != nil {
		return nil, fmt.Errorf("making the directory for the charts: %w", err)
	}
	for _, sc := range c.scenarios {
		first := len(results)
		for _, contender := range c.contenders {
			if sc.cluster && contender.Cluster == nil {
				fmt.Fprintf(progress, "%s, %s: left out, as it is not set up for a Cluster\n", sc.name, contender.Name)
				continue
			}
			var r result
			if err := hosted(func(h *host) (err error) {
				r, err = runScenario(ctx, h, c.Settings, sc, contender, progress)
				return err
			}); err != nil {
				return results, fmt.Errorf("%s: %w", sc.name, err)
			}
			results = append(results, r)
		}
		if len(results) == first {
			continue
		}
		chart := chartOf(results[first:])
		if err := os.WriteFile(filepath.Join(c.chartDir, sc.name+".svg"), chart.SVG(), 0o644); err != nil {
			return results, err
		}
	}
	return results, nil
}
