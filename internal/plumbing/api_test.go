package plumbing_test

import (
	"errors"
	"go/ast"
	"go/build"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	module = "github.com/tiercache/tiercache"
	root   = "../.."
)

func isInternal(path string) bool {
	return strings.HasPrefix(path, module) && slices.Contains(strings.Split(path, "/"), "internal")
}

// A program cannot name an internal type, so it could not use an API that has one.
func TestNoPublicAPINamesAnInternalType(t *testing.T) {
	for _, pkg := range publicPackages(t) {
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				w := walker{t, pkg, map[types.Type]bool{}}
				w.walk(pkg.Name()+"."+name, object.Type())
			}
		}
	}
}

func publicPackages(t *testing.T) (public []*types.Package) {
	from := sources{token.NewFileSet(), importer.Default(), map[string]*types.Package{}}
	err := fs.WalkDir(os.DirFS(root), ".", func(dir string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || !entry.IsDir() || dir == ".":
			return err
		case entry.Name() == "internal" || entry.Name() == "testdata" || strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		}
		pkg, err := from.Import(module + "/" + dir)
		if err == nil {
			public = append(public, pkg)
		} else if errors.As(err, new(*build.NoGoError)) {
			return nil
		}
		return err
	})
	if err != nil || len(public) == 0 {
		t.Fatalf("found %d public packages, and error %v", len(public), err)
	}
	return public
}

// sources imports this module's packages from their source. It leaves other modules
// out, which would take most of a minute to compile, and so has to ignore type errors.
type sources struct {
	files    *token.FileSet
	standard types.Importer
	imported map[string]*types.Package
}

func (s sources) Import(path string) (*types.Package, error) {
	dir, ours := strings.CutPrefix(path, module+"/")
	switch {
	case !strings.Contains(path, "."):
		return s.standard.Import(path)
	case !ours:
		return nil, errors.New("another module")
	case s.imported[path] != nil:
		return s.imported[path], nil
	}
	listed, err := build.ImportDir(filepath.Join(root, dir), 0)
	if err != nil {
		return nil, err
	}
	files := make([]*ast.File, len(listed.GoFiles))
	for i, name := range listed.GoFiles {
		if files[i], err = parser.ParseFile(s.files, filepath.Join(listed.Dir, name), nil, 0); err != nil {
			return nil, err
		}
	}
	cfg := types.Config{Importer: s, IgnoreFuncBodies: true, Error: func(error) {}}
	s.imported[path], _ = cfg.Check(path, s.files, files, nil)
	return s.imported[path], nil
}

// walker visits the types that a program can reach from one of pkg's declarations.
type walker struct {
	t    *testing.T
	pkg  *types.Package
	seen map[types.Type]bool
}

func (w walker) walk(where string, typ types.Type) {
	if w.seen[typ] {
		return
	}
	w.seen[typ] = true
	if declared, ok := typ.(interface {
		Obj() *types.TypeName
		TypeArgs() *types.TypeList
	}); ok {
		for arg := range declared.TypeArgs().Types() {
			w.walk(where, arg)
		}
		if from := declared.Obj().Pkg(); from != w.pkg {
			if from != nil && isInternal(from.Path()) {
				w.t.Errorf("%s names the internal type %v", where, typ)
			}
			return
		}
	}
	if generic, ok := typ.(interface{ TypeParams() *types.TypeParamList }); ok {
		for param := range generic.TypeParams().TypeParams() {
			w.walk(where, param.Constraint())
		}
	}
	switch typ := typ.(type) {
	case *types.Alias:
		w.walk(where, typ.Rhs())
	case *types.Named:
		w.walkMethods(where, types.NewPointer(typ.Origin()))
		w.walk(where, typ.Origin().Underlying())
	case *types.Interface:
		w.walkMethods(where, typ)
		for embedded := range typ.EmbeddedTypes() {
			w.walk(where, embedded)
		}
	case *types.Struct:
		for field := range typ.Fields() {
			if field.Exported() {
				w.walk(where+"."+field.Name(), field.Type())
			} else if field.Embedded() { // its exported fields are promoted
				w.walk(where, field.Type().Underlying())
			}
		}
	case *types.Signature:
		for _, v := range slices.AppendSeq(slices.Collect(typ.Params().Variables()), typ.Results().Variables()) {
			w.walk(where, v.Type())
		}
	case *types.Map:
		w.walk(where, typ.Key())
		w.walk(where, typ.Elem())
	case interface{ Elem() types.Type }:
		w.walk(where, typ.Elem())
	}
}

func (w walker) walkMethods(where string, typ types.Type) {
	for method := range types.NewMethodSet(typ).Methods() {
		if method.Obj().Exported() {
			w.walk(where+"."+method.Obj().Name(), method.Obj().Type())
		}
	}
}
