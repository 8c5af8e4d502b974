apiVersion: v1
kind: Service
metadata:
  name: {{ include "txtrail.name" . }}
  labels: {{- include "txtrail.labels" . | nindent 4 }}
spec:
  clusterIP: None
  {{- /* A stopped process is unready, and its metrics say why. */}}
  publishNotReadyAddresses: true
  selector: {{- include "txtrail.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ int .Values.listen.port }}, targetPort: metrics}
