type: externalService
name: a
