package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
)

const syntheticReads, syntheticBlocks = 1_000_000, 100_000

// workloads make the i-th read of a synthetic trace. Each favours another policy.
var workloads = map[string]func(random *rand.Rand, i int) int{
	"popular": popular,
	"recent":  recent,
	// scans interrupts the popular blocks with runs of blocks that are read once.
	"scans": func(random *rand.Rand, i int) int {
		if i%50_000 < 10_000 {
			return syntheticBlocks + i
		}
		return popular(random, i)
	},
	"loop": func(_ *rand.Rand, i int) int { return i % (syntheticBlocks / 2) },
	// phases changes between two workloads that want opposite windows.
	"phases": func(random *rand.Rand, i int) int {
		if i/(syntheticReads/4)%2 == 1 {
			return syntheticBlocks + recent(random, i)
		}
		return popular(random, i)
	},
}

// popular follows a power law with an exponent of 0.8, which never changes.
func popular(random *rand.Rand, _ int) int {
	u := random.Float64()
	return int(u * u * u * u * u * syntheticBlocks)
}

// recent reads blocks soon after they appear, and then ever less.
func recent(random *rand.Rand, i int) int {
	return max(i*syntheticBlocks/syntheticReads-int(random.ExpFloat64()*syntheticBlocks/50), 0)
}

func workloadNames() []string { return slices.Sorted(maps.Keys(workloads)) }

func synthesize(name string) ([]uint64, error) {
	read, ok := workloads[name]
	if !ok {
		return nil, fmt.Errorf("flag -synthetic is %q; want one of %v", name, workloadNames())
	}
	random, trace := rand.New(rand.NewPCG(1, 2)), make([]uint64, syntheticReads)
	for i := range trace {
		trace[i] = uint64(read(random, i))
	}
	return trace, nil
}
