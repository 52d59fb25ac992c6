apiVersion: v2
name: preview
description: A preview environment whose parts keep each other busy. It sleeps and wakes as one group.
version: 0.1.0
