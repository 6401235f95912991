module fleetwatch/tools/fake-schema

go 1.24
