package main

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"log"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
)

type typeName struct{ pkg, name string }

type declaration struct {
	name    typeName
	expr    ast.Expr
	markers markers
	imports map[string]string
}

// markers holds the comment lines of the form +name=value.
type markers map[string][]string

func (m markers) one(name string) string { return strings.Join(m[name], ",") }

var packages = map[string]map[string]declaration{}

func lookUp(name typeName) declaration {
	if packages[name.pkg] == nil {
		packages[name.pkg] = parsePackage(name.pkg)
	}
	declared, ok := packages[name.pkg][name.name]
	if !ok {
		log.Fatalf("%v is not declared", name)
	}
	return declared
}

func (scope declaration) resolve(expr ast.Expr) typeName {
	if selector, ok := expr.(*ast.SelectorExpr); ok {
		return typeName{scope.imports[selector.X.(*ast.Ident).Name], selector.Sel.Name}
	}
	return typeName{scope.name.pkg, expr.(*ast.Ident).Name}
}

func folderOf(pkg string) string {
	parts := strings.SplitN(pkg, "/", 3)
	output, err := exec.Command("go", "mod", "download", "-json", parts[0]+"/"+parts[1]+"@"+version).Output()
	var module struct{ Dir string }
	if err != nil || json.Unmarshal(output, &module) != nil {
		log.Fatalf("cannot download the module of %s: %v %s", pkg, err, output)
	}
	return filepath.Join(module.Dir, parts[2])
}

func parsePackage(pkg string) map[string]declaration {
	folder := folderOf(pkg)
	entries, err := os.ReadDir(folder)
	if err != nil {
		log.Fatal(err)
	}
	declared := map[string]declaration{}
	for _, entry := range entries {
		name := entry.Name()
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") || strings.Contains(name, "generated") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(folder, name), nil, parser.ParseComments)
		if err != nil {
			log.Fatal(err)
		}
		imports := map[string]string{}
		for _, spec := range file.Imports {
			target, _ := strconv.Unquote(spec.Path.Value)
			if spec.Name != nil {
				imports[spec.Name.Name] = target
			} else {
				imports[path.Base(target)] = target
			}
		}
		for _, decl := range file.Decls {
			if group, ok := decl.(*ast.GenDecl); ok && group.Tok == token.TYPE {
				for _, spec := range group.Specs {
					spec := spec.(*ast.TypeSpec)
					declared[spec.Name.Name] = declaration{typeName{pkg, spec.Name.Name}, spec.Type, markersOf(group.Doc), imports}
				}
			}
		}
	}
	return declared
}

func markersOf(doc *ast.CommentGroup) markers {
	found := markers{}
	for line := range strings.Lines(doc.Text()) {
		if marker, ok := strings.CutPrefix(strings.TrimSpace(line), "+"); ok {
			name, value, _ := strings.Cut(marker, "=")
			found[name] = append(found[name], value)
		}
	}
	return found
}
