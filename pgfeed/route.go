package pgfeed

import (
	"fmt"

	"github.com/tiercache/tiercache/internal/feedlag"
)

// route is one rule's way from a table to one of its caches. The instances of a fleet can have
// different rules during a deploy, and compare their routes to find those that the reader lacks.
type route struct {
	table, rule      int // indexes in Config.Tables, and in that table's Rules
	tableName, cache string
	// nth counts the routes between the same table and cache, from 1. Nothing else tells their rules apart.
	nth int
}

func routesOf(tables []Table) (routes []route) {
	seen := map[[2]string]int{}
	for i, table := range tables {
		for j, rule := range table.Rules {
			for _, cache := range rule.caches {
				ends := [2]string{table.Name, cache.Name()}
				seen[ends]++
				routes = append(routes, route{i, j, table.Name, cache.Name(), seen[ends]})
			}
		}
	}
	return routes
}

// name is the route's name in a report.
func (r route) name() string {
	if r.nth == 1 {
		return feedlag.Route(r.cache, r.tableName)
	}
	return feedlag.Route(r.cache, fmt.Sprint(r.tableName, " ", r.nth))
}
