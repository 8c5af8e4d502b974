apiVersion: v2
name: txtrail
description: One txtrail pipeline, with a Deployment for its producer and one for each sink
type: application
version: 0.1.0
appVersion: "0.1.0"
