package compute

// The types in this file are the API's JSON, written apart from Google's client so that each checks the
// other. A test compares them, and the routes, with the discovery document.

// Group is a network endpoint group.
type Group struct {
	Kind        string `json:"kind,omitempty"`
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	Type        string `json:"networkEndpointType"`
	Network     string `json:"network,omitempty"`
	Subnetwork  string `json:"subnetwork,omitempty"`
	Zone        string `json:"zone,omitempty"`
	SelfLink    string `json:"selfLink,omitempty"`
	Size        int    `json:"size"`
}

// The types of group that the server knows.
const (
	TypeVM     = "GCE_VM_IP_PORT"
	TypeHybrid = "NON_GCP_PRIVATE_IP_PORT"
)

// Endpoint is a member of a group.
type Endpoint struct {
	Instance  string `json:"instance,omitempty"`
	IPAddress string `json:"ipAddress"`
	Port      int    `json:"port"`
}

type groupList struct {
	Items         []Group `json:"items,omitempty"`
	NextPageToken string  `json:"nextPageToken,omitempty"`
}

type scopedList struct {
	Groups []Group `json:"networkEndpointGroups,omitempty"`
}

type aggregatedList struct {
	Items         map[string]scopedList `json:"items,omitempty"`
	NextPageToken string                `json:"nextPageToken,omitempty"`
}

type endpointsRequest struct {
	Endpoints []Endpoint `json:"networkEndpoints"`
}

type listRequest struct {
	HealthStatus string `json:"healthStatus"`
}

type endpointList struct {
	Items         []endpointWithHealth `json:"items,omitempty"`
	NextPageToken string               `json:"nextPageToken,omitempty"`
}

type endpointWithHealth struct {
	Endpoint Endpoint       `json:"networkEndpoint"`
	Healths  []healthStatus `json:"healths,omitempty"`
}

type healthStatus struct {
	BackendService struct {
		BackendService string `json:"backendService"`
	} `json:"backendService"`
	HealthState string `json:"healthState"`
}

type operation struct {
	Kind                string          `json:"kind"`
	Name                string          `json:"name"`
	OperationType       string          `json:"operationType"`
	Status              string          `json:"status"`
	ClientOperationID   string          `json:"clientOperationId,omitempty"`
	HTTPErrorStatusCode int             `json:"httpErrorStatusCode,omitempty"`
	HTTPErrorMessage    string          `json:"httpErrorMessage,omitempty"`
	Error               *operationError `json:"error,omitempty"`

	done chan struct{}
}

type operationError struct {
	Errors []operationErrorItem `json:"errors"`
}

type operationErrorItem struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// errorBody is common to Google's APIs, and not in the discovery document.
type errorBody struct {
	Error struct {
		Code    int         `json:"code"`
		Message string      `json:"message"`
		Errors  []errorItem `json:"errors"`
	} `json:"error"`
}

type errorItem struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}
