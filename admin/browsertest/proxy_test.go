package admin_test

import (
	"fmt"
	"testing"
)

func worksBehindAProxy(t *testing.T, b *browser) {
	lb := newBalancer(t)
	defer b.visit("about:blank")
	b.visit(lb.url + "/")
	b.see("#login", "did not authorize")
	b.require("!" + element("#token") + ".checkVisibility()")
	b.do(fmt.Sprintf("document.cookie = %q", session))
	defer b.do(`document.cookie = "session=; max-age=0"`)
	b.click("#login button")
	b.see("#balanced", "2 instances")
	for _, s := range lb.services {
		b.see("#instances", s.group.Instance())
	}
	b.see("#headline", "All is well")

	switches := func(n int) func() bool {
		return func() bool {
			return len(lb.services[0].group.Stats().Switches) == n && len(lb.services[1].group.Stats().Switches) == n
		}
	}
	b.click("#static-all")
	b.click("#yes")
	eventually(t, "the switch on both", switches(1))
	b.see("#headline", "All caches are static")
	b.click("#active button")
	eventually(t, "the lift on both", switches(0))
}
