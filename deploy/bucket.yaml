AWSTemplateFormatVersion: "2010-09-09"
Description: A Nightwheel store. One bucket, its policy, and OIDC roles for coordinator and runner.

Parameters:
  BucketName:
    Type: String
    Description: The store is then s3://<BucketName>.
    AllowedPattern: "[a-z0-9][a-z0-9-]{1,61}[a-z0-9]"
  OidcIssuer:
    Type: String
    Description: The issuer of your CI's tokens, without https://. IAM must know it as a provider.
    Default: token.actions.githubusercontent.com
  CoordinatorSubject:
    Type: String
    Description: The token subject that may publish, like repo:OWNER/NAME:environment:nightly.
    MinLength: 1
  RunnerSubject:
    Type: String
    Description: The token subject that may build, like repo:OWNER/NAME:environment:runner.
    MinLength: 1
  SessionSeconds:
    Type: Number
    Description: The longest that a role's credentials last. They must outlast your longest build.
    Default: 28800
    MinValue: 3600
    MaxValue: 43200
  HostedRunners:
    Type: String
    Description: Whether runners are hosted CI jobs, which keep their own job records.
    AllowedValues: ["true", "false"]
    Default: "true"

Conditions:
  RunnersKeepRecords: !Equals [!Ref HostedRunners, "true"]

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Ref BucketName
      OwnershipControls:
        Rules:
          - ObjectOwnership: BucketOwnerEnforced
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        IgnorePublicAcls: true
        BlockPublicPolicy: false
        RestrictPublicBuckets: false
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault:
              SSEAlgorithm: AES256
      LifecycleConfiguration:
        Rules:
          - Id: AbortUnfinishedUploads
            Status: Enabled
            AbortIncompleteMultipartUpload:
              DaysAfterInitiation: 7

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: AnyoneReadsThePublicPart
            Effect: Allow
            Principal: "*"
            Action: s3:GetObject
            Resource:
              - !Sub ${Bucket.Arn}/whl/*
              - !Sub ${Bucket.Arn}/json/*
              - !Sub ${Bucket.Arn}/files/*
              - !Sub ${Bucket.Arn}/constraints/*
              - !Sub ${Bucket.Arn}/status/*
          - Sid: OnlyOverTls
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource:
              - !GetAtt Bucket.Arn
              - !Sub ${Bucket.Arn}/*
            Condition:
              Bool:
                aws:SecureTransport: "false"

  CoordinatorRole:
    Type: AWS::IAM::Role
    Properties:
      Description: Plans, publishes, prunes and repairs.
      MaxSessionDuration: !Ref SessionSeconds
      # A string, because the issuer is part of a key and only values can hold a parameter.
      AssumeRolePolicyDocument: !Sub |
        {
          "Version": "2012-10-17",
          "Statement": [{
            "Effect": "Allow",
            "Action": "sts:AssumeRoleWithWebIdentity",
            "Principal": {
              "Federated": "arn:${AWS::Partition}:iam::${AWS::AccountId}:oidc-provider/${OidcIssuer}"
            },
            "Condition": {"StringEquals": {
              "${OidcIssuer}:aud": "sts.amazonaws.com",
              "${OidcIssuer}:sub": "${CoordinatorSubject}"
            }}
          }]
        }
      Policies:
        - PolicyName: Coordinate
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - s3:ListBucket
                  - s3:ListBucketMultipartUploads
                Resource: !GetAtt Bucket.Arn
              - Effect: Allow
                Action:
                  - s3:GetObject
                  - s3:PutObject
                  - s3:DeleteObject
                  - s3:AbortMultipartUpload
                Resource: !Sub ${Bucket.Arn}/*

  RunnerRole:
    Type: AWS::IAM::Role
    Properties:
      Description: Reads sources and needs, and writes to staging. It cannot publish.
      MaxSessionDuration: !Ref SessionSeconds
      AssumeRolePolicyDocument: !Sub |
        {
          "Version": "2012-10-17",
          "Statement": [{
            "Effect": "Allow",
            "Action": "sts:AssumeRoleWithWebIdentity",
            "Principal": {
              "Federated": "arn:${AWS::Partition}:iam::${AWS::AccountId}:oidc-provider/${OidcIssuer}"
            },
            "Condition": {"StringEquals": {
              "${OidcIssuer}:aud": "sts.amazonaws.com",
              "${OidcIssuer}:sub": "${RunnerSubject}"
            }}
          }]
        }
      Policies:
        - PolicyName: Build
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # Without this right S3 answers 403, not 404, for a key that does not exist.
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
              - Effect: Allow
                Action: s3:GetObject
                Resource:
                  - !Sub ${Bucket.Arn}/files/*
                  - !Sub ${Bucket.Arn}/state/snapshots/*
                  - !Sub ${Bucket.Arn}/state/staging/*
              - Effect: Allow
                Action:
                  - s3:PutObject
                  - s3:AbortMultipartUpload
                Resource: !Sub ${Bucket.Arn}/state/staging/*
              - !If
                - RunnersKeepRecords
                - Effect: Allow
                  Action: s3:GetObject
                  Resource: !Sub ${Bucket.Arn}/*
                - !Ref AWS::NoValue
              - !If
                - RunnersKeepRecords
                - Effect: Allow
                  Action: s3:PutObject
                  Resource:
                    - !Sub ${Bucket.Arn}/state/records/*
                    - !Sub ${Bucket.Arn}/state/probe
                - !Ref AWS::NoValue

Outputs:
  Store:
    Description: The site file's `store`.
    Value: !Sub s3://${Bucket}
  PublicUrl:
    Description: The site file's `public-url`, unless a CDN stands in front.
    Value: !Sub https://${Bucket.RegionalDomainName}
  CoordinatorRoleArn:
    Value: !GetAtt CoordinatorRole.Arn
  RunnerRoleArn:
    Value: !GetAtt RunnerRole.Arn
