package tiered

import (
	"runtime/debug"
	"testing"
)

func TestInstanceNameIsShortAndFitForTheLog(t *testing.T) {
	for host, want := range map[string]string{
		"web-1.eu.example.com": "web-1/r",
		"my mac:a=b/c":         "my_mac_a_b_c/r",
		"":                     "/r",
		"the-checkout-service-of-the-shop-7d9f8b6c5-x2x4q": "vice-of-the-shop-7d9f8b6c5-x2x4q/r",
	} {
		if got := instanceName(host, "r"); got != want {
			t.Errorf("host %q: got %q, want %q", host, got, want)
		}
	}
}

func TestVersionsComeFromTheBuild(t *testing.T) {
	revision := []debug.BuildSetting{{Key: "vcs.revision", Value: "abc"}}
	library := []*debug.Module{{Path: modulePath, Version: "v1.1.0"}, {Path: "other", Version: "v9.0.0"}}
	replaced := []*debug.Module{{Path: modulePath, Version: "v1.1.0", Replace: &debug.Module{Version: "(devel)"}}}
	for want, info := range map[[2]string]debug.BuildInfo{
		{"v2.0.0", "v1.1.0"}: {Main: debug.Module{Version: "v2.0.0"}, Deps: library, Settings: revision},
		{"abc", ""}:          {Main: debug.Module{Version: "(devel)"}, Deps: replaced, Settings: revision},
		{"v1.2.0", "v1.2.0"}: {Main: debug.Module{Path: modulePath, Version: "v1.2.0"}},
	} {
		if program, library := versionsOf(&info); [2]string{program, library} != want {
			t.Errorf("got %q and %q, want %q", program, library, want)
		}
	}
}
